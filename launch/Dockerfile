# From the project's root: docker build --file=launch/Dockerfile [--build-arg=ACCELERATOR=cuda] .
# Python 3.11 would get a JAX whose fused attention takes no mask.
FROM python:3.13-slim
ARG ACCELERATOR=tpu
ENV PYTHONUNBUFFERED=1
WORKDIR /app

# The dependencies have a layer of their own, so that a change of code pushes little.
COPY pyproject.toml requirements.txt ./
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache -r pyproject.toml --extra="$ACCELERATOR" -c requirements.txt

COPY . .
RUN uv pip install --system --no-cache --no-deps .
ENTRYPOINT ["capera"]
