# Read one S3 bucket, and upload to one folder of it. Put your bucket and region in place of these.
# Pillion signs with its own AWS credentials, so the agent needs none. This needs the extra `aws`.
version: 1

capabilities:
  s3_read:
    description: List the bucket, and download its objects.
    match: {method: [GET, HEAD], url: "https://reports.s3.eu-west-1.amazonaws.com/**"}
    roles: [assistant]
    aws: {service: s3, region: eu-west-1}
  s3_upload:
    description: Upload an object under outbox/.
    match: {method: PUT, url: "https://reports.s3.eu-west-1.amazonaws.com/outbox/**"}
    roles: [assistant]
    aws: {service: s3, region: eu-west-1}

tests:
  - {roles: assistant, call: "GET https://reports.s3.eu-west-1.amazonaws.com/?list-type=2", expect: allow}
  - {roles: assistant, call: "GET https://reports.s3.eu-west-1.amazonaws.com/2026/q1.csv", expect: allow}
  - {roles: assistant, call: "PUT https://reports.s3.eu-west-1.amazonaws.com/outbox/a.csv", expect: approval_pending}
  - {roles: assistant, call: "PUT https://reports.s3.eu-west-1.amazonaws.com/?policy", expect: not_allowed}
  - {roles: assistant, call: "DELETE https://reports.s3.eu-west-1.amazonaws.com/outbox/a.csv", expect: not_allowed}
