"""The MQTT protocol without I/O: bytes go in, and packets and bytes come out.

The enums of `mqtt5` are no integers at run time, although its stubs say so: use `.value`.
"""
