# A churn model that is retrained each night, scores what arrives, and is judged each week.
# Credentials for S3 come from the environment, never from this file.
name: churn
model: s3://example-bucket/churn/models
memory: ${MEMORY:-8GB}
notify: ${SLACK_URL:-}        # an Apprise URL, which is a secret

train:
  data: s3://example-bucket/churn/customers/*.parquet
  label: churned
  id: customer_id
  time: snapshot_date         # the gate judges on the newest rows
  ignore: [email, cancelled_on]
  text: last_ticket
  threshold: f1
  rejects: 0.001
  time_limit: 3600

gate:
  min_auc: 0.75

score:
  data: s3://example-bucket/churn/inbox/
  out: s3://example-bucket/churn/scores/
  keep: [region, plan]
  rejects: 0.001
  drift: block                # hold scores back for strong drift too, and not only for a broken feed

evaluate:
  data: s3://example-bucket/churn/outcomes/

schedule:
  train: "0 2 * * *"
  score: 15m
  evaluate: "0 6 * * 1"
  timezone: Europe/Paris
