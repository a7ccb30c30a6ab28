"""Text, HTML and progress bars."""
