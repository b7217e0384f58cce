"""thetapipe's flows inside a flow of your own: python own_flow.py PIPELINE.yaml"""

import sys

from prefect import flow, task

import thetapipe


@task
def tell_the_team(message: str) -> None:
    print(message)


@flow
def retrain_and_tell(pipeline_file: str) -> None:
    job = thetapipe.load_pipeline(pipeline_file)
    trained = thetapipe.train(job)
    if not trained["promoted"]:
        tell_the_team(f"Version {trained['version']} was not promoted. {trained['gate']['reason']}")
    scored = thetapipe.score(job)
    tell_the_team(f"Version {scored['version']} scored {scored['rows']} rows.")


if __name__ == "__main__":
    retrain_and_tell(sys.argv[1])
