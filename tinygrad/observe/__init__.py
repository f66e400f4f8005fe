"""What watches a run: DEBUG, CHECK and the recorder behind VIZ."""
