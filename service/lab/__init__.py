"""Many hosts: the service hands out tasks through Celery, and the hosts answer over HTTP."""
