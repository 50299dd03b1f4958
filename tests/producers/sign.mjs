// Prints the headers that GitHub's or Shopify's own library signs a body with.
import { sign } from "@octokit/webhooks-methods";
import { getHmac } from "@shopify/shopify-api/test-helpers";

const [scheme, secret, body] = process.argv.slice(2);
const headers =
  scheme === "github"
    ? { "X-Hub-Signature-256": await sign(secret, body) }
    : { "X-Shopify-Hmac-Sha256": getHmac(body, secret) };
console.log(JSON.stringify(headers));
