"""A route that only drains its body, and the usual hand-made decode service."""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI, Request, UploadFile

from benchmarks import dense_heatmaps as dense

app = FastAPI()


@app.get("/health")
async def get_health():
    return {}


@app.post("/drain")
async def drain_body(request: Request):
    async for _ in request.stream():
        pass


@app.post("/decode")
def decode_tensors(file: UploadFile):
    boxes, scores, classes = dense.decode_in_torch("cornernet", dict(np.load(file.file)))
    rows = zip(boxes.T.tolist(), scores.tolist(), classes.tolist(), strict=True)
    return [{"box": box, "score": score, "class_id": c} for box, score, c in rows if score > 0]


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[-1]), access_log=False)
