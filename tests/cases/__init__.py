"""A flow for each box, with that box named "it". Each takes a number of rows and a folder."""

from tests.cases import change, classify, cluster, keyed, patterns, sequences, streams

CASES = streams.CASES | classify.CASES | patterns.CASES | cluster.CASES | change.CASES | sequences.CASES
CASES |= keyed.CASES
