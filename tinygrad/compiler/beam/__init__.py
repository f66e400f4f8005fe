"""BEAM: search for the fastest plan of each kernel. Start reading at driver.py."""
