"""How a fit shows itself: as text, as HTML, as tables and as plots."""
