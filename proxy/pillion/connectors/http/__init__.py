"""HTTP services that Pillion calls for an agent."""
