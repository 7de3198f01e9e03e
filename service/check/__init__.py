"""One job: from its document to a plan, and from the plan to results."""
