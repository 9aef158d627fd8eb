services:
  boxwright:
    build: .
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      - BOXWRIGHT_API_KEY
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 1210s # BOXWRIGHT_UPLOAD_SECONDS + BOXWRIGHT_JOB_SECONDS + 10
