"""The web application, which joins the API and the dashboard, and the server that runs it."""
