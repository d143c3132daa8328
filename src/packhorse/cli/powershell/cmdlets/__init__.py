"""The cmdlets, by what they act on. Each is a translation onto the client's API."""
