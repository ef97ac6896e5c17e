# Build from the root of the repository: docker build -f examples/deploy/Dockerfile .
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /envoi/
COPY src /envoi/src
RUN pip install --no-cache-dir '/envoi[postgres]'
COPY examples/expenses.py /app/
WORKDIR /app
USER nobody
# In this form the server is the first process, and gets SIGTERM itself.
ENTRYPOINT ["envoi", "serve", "expenses.py:auditor", "--host", "0.0.0.0"]
