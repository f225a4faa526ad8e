"""Facts about a run, and how they travel from the ranks to the judge."""
