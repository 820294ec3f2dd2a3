"""The image's health check: succeeds while the server in this container takes new streams."""

import http.client
import os
import ssl
import sys

port = os.environ.get("STAPES_PORT", "")
address = ("127.0.0.1", int(port) if port.isdecimal() else 8000)
connection = http.client.HTTPConnection(*address, timeout=4)
if os.environ.get("STAPES_TLS_CERT"):
    # The certificate names the public host, and this connection never leaves the container.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection(*address, timeout=4, context=context)
try:
    connection.request("GET", "/readyz")
    status = connection.getresponse().status
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"the server does not answer: {error}")
sys.exit(0 if status == 200 else f"/readyz answered {status}")
