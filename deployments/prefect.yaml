# For those who deploy everything with `prefect deploy --all`, say to add an image or pull steps.
# `thetapipe deploy PIPELINE.yaml --pool NAME` is the shorter way, and gives each deployment a form of its own.
#
# `job` has the keys of a pipeline file, with every list written as one. Workers run in a
# temporary folder, so its paths must be absolute, or URLs. Prefect stores it, so write a secret
# as "${NAME}", which the worker fills in from its environment.
name: churn
pull: []                      # thetapipe is installed on the workers: there is no code to fetch

definitions:
  common: &common
    name: churn
    work_pool: {name: thetapipe}
    concurrency_limit: 1
    parameters:
      job:
        name: churn
        model: s3://example-bucket/churn/models
        train: {data: [s3://example-bucket/churn/customers/], label: churned, id: customer_id}
        score: {data: [s3://example-bucket/churn/inbox/], out: s3://example-bucket/churn/scores/}
        evaluate: {data: [s3://example-bucket/churn/outcomes/]}

deployments:
  - <<: *common
    entrypoint: thetapipe.flows.train
    schedules: [{cron: "0 2 * * *", timezone: Europe/Paris}]
  - <<: *common
    entrypoint: thetapipe.flows.score
    schedules: [{interval: 900}]
    triggers:
      - expect: [thetapipe.model.promoted]
        match: {prefect.resource.name: s3://example-bucket/churn/models}
  - <<: *common
    entrypoint: thetapipe.flows.evaluate
    schedules: [{cron: "0 6 * * 1", timezone: Europe/Paris}]
  - <<: *common
    entrypoint: thetapipe.flows.pipeline
