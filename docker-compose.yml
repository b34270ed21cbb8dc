# A Spark master, two workers and an S3 server. `docker compose up` makes three days of logs and
# builds them into s3://shardmill/clicks; `docker compose run --no-deps daily` repeats the job.
name: shardmill

x-keys: &keys # These guard nothing but this sandbox.
  AWS_ACCESS_KEY_ID: shardmill
  AWS_SECRET_ACCESS_KEY: shardmill-sandbox

x-spark: &spark
  # Spark's own image has an older Python, so only its Spark and Java are taken.
  build:
    dockerfile_inline: |
      FROM apache/spark:${SPARK_TAG:-4.3.0-scala2.13-java25-ubuntu} AS spark
      FROM python:3.14
      RUN useradd --uid 185 spark
      COPY --from=spark /opt/java/openjdk /opt/java/openjdk
      COPY --from=spark --chown=spark /opt/spark /opt/spark
      ENV JAVA_HOME=/opt/java/openjdk SPARK_HOME=/opt/spark
      USER spark
      WORKDIR /opt/spark/work-dir
    context: conf # Nothing is copied from it, so a small folder will do.
  volumes:
    - ./:/app:ro
    - work:/opt/spark/work-dir
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://storage:8333
    AWS_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    HOME: /opt/spark/work-dir
    CLICKS_LOGS: /opt/spark/work-dir/demo/logs
    CLICKS_DATASET: s3a://shardmill/clicks

services:
  storage:
    image: chrislusf/seaweedfs:4.18
    entrypoint: []
    command: >-
      weed server -s3 -dir=/data -ip=storage -ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
      -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *keys
    volumes: [storage:/data]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      test: wget -q -O /dev/null http://storage:8333/healthz
      interval: 2s
      retries: 30

  master:
    <<: *spark
    command: >-
      /opt/spark/bin/spark-class org.apache.spark.deploy.master.Master
      --host master --port 7077 --webui-port 8080
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *spark
    command: >-
      /opt/spark/bin/spark-class org.apache.spark.deploy.worker.Worker
      --cores 1 --memory 1g --work-dir /tmp/worker spark://master:7077
    deploy: {replicas: 2}
    depends_on: [master]

  # `make dist`, with the image's own Python.
  dist:
    <<: *spark
    command: python3 /app/make/dist.py /opt/spark/work-dir/dist

  logs:
    <<: *spark
    command: >-
      /opt/spark/bin/spark-submit
      --conf spark.pyspark.python=/opt/spark/work-dir/dist/environment/bin/python
      /opt/spark/work-dir/dist/environment/lib/shardmill/__main__.py
      demo /opt/spark/work-dir/demo --rows 5000
    depends_on:
      dist: {condition: service_completed_successfully}

  bucket:
    <<: *spark
    command: >-
      /opt/spark/work-dir/dist/environment/bin/python
      -c "import s3fs; s3fs.S3FileSystem().makedirs('shardmill', exist_ok=True)"
    depends_on:
      dist: {condition: service_completed_successfully}
      storage: {condition: service_healthy}

  # The connector writes through Hadoop, so hadoop-aws has to match the image's Hadoop.
  daily:
    <<: *spark
    command: >-
      /opt/spark/bin/spark-submit --master spark://master:7077
      --packages com.linkedin.sparktfrecord:spark-tfrecord_2.13:0.7.0,org.apache.hadoop:hadoop-aws:${HADOOP_VERSION:-3.5.0}
      --archives /opt/spark/work-dir/dist/shardmill.tar.gz#environment
      --conf spark.pyspark.driver.python=/opt/spark/work-dir/dist/environment/bin/python
      --conf spark.pyspark.python=./environment/bin/python
      --conf spark.jars.ivy=/opt/spark/work-dir/ivy
      --conf spark.hadoop.fs.s3a.endpoint=http://storage:8333
      --conf spark.hadoop.fs.s3a.endpoint.region=us-east-1
      --conf spark.hadoop.fs.s3a.path.style.access=true
      --conf spark.log.level=WARN
      /app/jobs/daily.py /app/conf/clicks.yaml --to 2026-01-03
    depends_on:
      worker: {condition: service_started}
      logs: {condition: service_completed_successfully}
      bucket: {condition: service_completed_successfully}

  # `docker compose --profile serving up serving`, after examples/clicks.py has exported a model.
  serving:
    image: tensorflow/serving
    profiles: [serving]
    environment: {MODEL_NAME: clicks}
    volumes: ["./shardmill-demo/model/export:/models/clicks:ro"]
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]

volumes:
  storage:
  work:
