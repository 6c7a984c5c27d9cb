"""Reads one delivery a line, as JSON, and prints what Slack's own SDK says of each."""

import base64
import json
import sys

from slack_sdk.signature import SignatureVerifier

for line in sys.stdin:
    delivery = json.loads(line)
    verifier = SignatureVerifier(delivery["secret"])
    is_valid = verifier.is_valid_request(base64.b64decode(delivery["body"]), delivery["headers"])
    print("valid" if is_valid else "refused")
