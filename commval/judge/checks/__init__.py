"""Each check reads one side of the evidence. None sees what another found."""
