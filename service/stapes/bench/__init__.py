"""Measuring a server: real speech, paced in real time, over real websockets."""
