"""The viewer behind VIZ: from a recorded run to a trace, and from that to a page. Internal."""
