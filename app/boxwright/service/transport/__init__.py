"""Connection handling, and every use of uvicorn."""
