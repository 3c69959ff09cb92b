"""The node agent, which tightens the limits of tenants' pods and puts them back."""
