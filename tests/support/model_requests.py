"""Waiting for the requests that the scripted server receives."""

from tests.support.waiting import wait_until


def wait_for_request(server, index):
    """Wait until `server` has received the request at `index`, and return that request."""
    wait_until(lambda: len(server.requests) > index)
    return server.requests[index]
