"""`shardmill report`: one HTML page that needs no script and no other file."""
