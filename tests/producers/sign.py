"""Prints the headers that a sender's own library signs a body with."""

import json
import sys
from datetime import UTC, datetime


def headers(scheme: str, secret: str, body: str) -> dict[str, str]:
    now = datetime.now(UTC)
    seconds = str(int(now.timestamp()))
    if scheme == "stripe":
        from stripe import WebhookSignature

        return {"Stripe-Signature": WebhookSignature.generate_signature_header(body, secret)}
    if scheme == "slack":
        from slack_sdk.signature import SignatureVerifier

        signature = SignatureVerifier(secret).generate_signature(timestamp=seconds, body=body)
        return {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": seconds}
    from standardwebhooks import Webhook

    signature = Webhook(secret).sign("e-1", now, body)
    return {"webhook-id": "e-1", "webhook-timestamp": seconds, "webhook-signature": signature}


if __name__ == "__main__":
    print(json.dumps(headers(*sys.argv[1:])))
