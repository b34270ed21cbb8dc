from shardmill.schema.paths import path_of, roots_of, steps_of  # noqa: F401
