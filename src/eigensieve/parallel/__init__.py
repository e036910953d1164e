"""All that passes between processes, and the one way in which they share out rows."""
