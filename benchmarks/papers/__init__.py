"""The evaluation of both papers, repeated through dkde's own rounds. See docs/papers.md."""
