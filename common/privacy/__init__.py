"""What sites and the coordinator share at the levels `masked` and `private`.

docs/privacy.md says what each protects, and from whom.
"""
