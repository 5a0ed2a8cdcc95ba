
CASES = {}
