"""The checks that cannot hold for a case, a file for each group.

`WAIVERS = {check: {pattern: reason}}`, where a check is a test's name less `test_`, and a pattern matches
names such as `Max-3`. The comparison with Torch7's own numbers is never waived.
"""
