version: 1
connectors:
  llm: {type: model, base_url: "http://127.0.0.1:8080/v1", model: chat}   # add api_key_env for a hosted one
  embedder: {type: embedding, base_url: "http://127.0.0.1:8081/v1", model: all-MiniLM-L6-v2}
  production: {type: sqlite, path: data/production.db}
  quality: {type: spreadsheet, path: data/quality.xlsx}
  notes: {type: knowledge, embedding: embedder, path: data/notes.db}
  planning: {type: function, path: functions}
  plant: {type: mcp, command: [python, plant_server.py]}
