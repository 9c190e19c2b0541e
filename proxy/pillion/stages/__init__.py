"""Stages are the steps of the pipeline that keep state or do I/O. Each wraps the next; `pipeline.STAGES` lists them."""
