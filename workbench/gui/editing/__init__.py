"""The flow being edited: its document, the edits made to it, its checks and its recovery copy."""
