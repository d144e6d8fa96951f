"""One module for each model: its public function and its result."""
