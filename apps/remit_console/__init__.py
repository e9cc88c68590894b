"""The web console.

It calls the public APIs as the signed-in person, and has no authority or data of its own.
"""
