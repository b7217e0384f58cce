# From the repository's root: docker build --file deployments/Dockerfile --tag thetapipe .
FROM python:3.14-slim

ENV NUMBA_CACHE_DIR=/var/cache/thetapipe PYTHONUNBUFFERED=1

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[s3,sql,delta,iceberg,excel]"
RUN python /src/deployments/compile_kernels.py

# On another kind of processor Numba compiles again, so the user must be able to write to the cache.
RUN useradd --create-home --uid 1000 thetapipe && chown -R thetapipe "$NUMBA_CACHE_DIR"
USER 1000
WORKDIR /home/thetapipe

# There is no entry point, because a Prefect worker gives a command of its own.
CMD ["thetapipe", "--help"]
