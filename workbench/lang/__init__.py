"""CSL and MMDL text, to and from a flow."""
