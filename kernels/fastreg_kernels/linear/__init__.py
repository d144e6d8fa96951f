"""The linear model: its row steps, the decisions between its passes, and its diagnostics."""
