"""The fleet's tables: those of tasks.db, conversations.db and audit.db, with a `chain` for each data folder's audit."""

MIGRATIONS = (
    """
    CREATE TABLE pillion_format (version INT NOT NULL);
    INSERT INTO pillion_format VALUES (0);

    CREATE TABLE pillion_tasks (
        rowid BIGSERIAL, id TEXT PRIMARY KEY, agent TEXT NOT NULL, subject TEXT NOT NULL, capability TEXT NOT NULL,
        method TEXT NOT NULL, url TEXT NOT NULL, target TEXT NOT NULL, fingerprint TEXT NOT NULL,
        upstream_key TEXT NOT NULL, state TEXT NOT NULL, reason TEXT, status INT, error TEXT, is_read INT NOT NULL,
        attempts INT NOT NULL, given INT NOT NULL, approver_roles TEXT NOT NULL, approvers TEXT NOT NULL,
        decided_by TEXT, note TEXT, created FLOAT8 NOT NULL, sent FLOAT8, ended FLOAT8, approve_by FLOAT8,
        lease_until FLOAT8, callback_at FLOAT8, callbacks INT NOT NULL, keep_until FLOAT8 NOT NULL,
        waits_for TEXT, call BYTEA, answer BYTEA, journal BYTEA
    );
    CREATE INDEX ON pillion_tasks (fingerprint);
    CREATE INDEX ON pillion_tasks (agent, target, sent);
    CREATE INDEX ON pillion_tasks (state, agent);
    CREATE INDEX ON pillion_tasks (keep_until);
    CREATE INDEX ON pillion_tasks (callback_at) WHERE callback_at IS NOT NULL;
    CREATE TABLE pillion_idempotency_keys (
        key TEXT PRIMARY KEY, task_id TEXT NOT NULL REFERENCES pillion_tasks ON DELETE CASCADE
    );
    CREATE INDEX ON pillion_idempotency_keys (task_id);
    CREATE TABLE pillion_spending (
        entry TEXT PRIMARY KEY, account TEXT NOT NULL, amount BIGINT NOT NULL, time FLOAT8 NOT NULL,
        keep_until FLOAT8 NOT NULL
    );
    CREATE INDEX ON pillion_spending (account, time);
    CREATE INDEX ON pillion_spending (keep_until);

    CREATE TABLE pillion_chains (chain TEXT PRIMARY KEY, instance TEXT NOT NULL, public_key BYTEA NOT NULL);
    CREATE TABLE pillion_records (
        chain TEXT, seq BIGINT, time TEXT COLLATE "C" NOT NULL, instance TEXT NOT NULL, event TEXT NOT NULL,
        call_id TEXT NOT NULL, task_id TEXT, agent TEXT, operator TEXT, capability TEXT, method TEXT, url TEXT,
        decision TEXT, code TEXT, status INT, duration_ms FLOAT8, request TEXT, rules_version TEXT, rule TEXT,
        detail TEXT, notes TEXT, hash TEXT NOT NULL, PRIMARY KEY (chain, seq)
    );
    CREATE INDEX ON pillion_records (time);
    CREATE INDEX ON pillion_records (agent, time);
    CREATE INDEX ON pillion_records (time) WHERE operator IS NOT NULL;
    CREATE TABLE pillion_checkpoints (
        chain TEXT, id BIGINT, kind TEXT NOT NULL, seq BIGINT NOT NULL, hash TEXT NOT NULL,
        time TEXT COLLATE "C" NOT NULL, signature TEXT NOT NULL, PRIMARY KEY (chain, id)
    )
    """,
    """
    ALTER TABLE pillion_tasks ADD COLUMN credential TEXT, ADD COLUMN credential_holder TEXT NOT NULL DEFAULT ''
    """,
    """
    ALTER TABLE pillion_tasks ADD COLUMN conversation TEXT, ADD COLUMN end_user TEXT, ADD COLUMN context BYTEA;
    ALTER TABLE pillion_records ADD COLUMN conversation TEXT, ADD COLUMN "user" TEXT;
    CREATE INDEX ON pillion_records (conversation, time) WHERE conversation IS NOT NULL;
    CREATE INDEX ON pillion_records ("user", time) WHERE "user" IS NOT NULL;
    CREATE TABLE pillion_conversations (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, name TEXT, end_user TEXT, started FLOAT8 NOT NULL,
        active FLOAT8 NOT NULL, generation TEXT NOT NULL, version BIGINT NOT NULL, size BIGINT NOT NULL,
        summary TEXT NOT NULL
    );
    CREATE INDEX ON pillion_conversations (active);
    CREATE TABLE pillion_conversation_entries (
        conversation TEXT REFERENCES pillion_conversations ON DELETE CASCADE, version BIGINT, content BYTEA NOT NULL,
        PRIMARY KEY (conversation, version)
    )
    """,
    """
    ALTER TABLE pillion_tasks ADD COLUMN summary TEXT;
    CREATE INDEX ON pillion_tasks (state, approve_by);
    CREATE INDEX ON pillion_records (call_id);
    CREATE INDEX ON pillion_records (task_id) WHERE task_id IS NOT NULL;
    CREATE TABLE pillion_flow_runs (
        id TEXT PRIMARY KEY, flow TEXT NOT NULL, agent TEXT NOT NULL, conversation TEXT, end_user TEXT,
        rules_version TEXT NOT NULL, task_id TEXT, state TEXT NOT NULL, started FLOAT8 NOT NULL,
        updated FLOAT8 NOT NULL, deadline FLOAT8 NOT NULL, steps TEXT NOT NULL, at_node TEXT, waits_for TEXT, error TEXT
    );
    CREATE INDEX ON pillion_flow_runs (started, id);
    CREATE INDEX ON pillion_flow_runs (state);
    CREATE TABLE pillion_rule_versions (
        id TEXT PRIMARY KEY, version TEXT NOT NULL, in_force FLOAT8 NOT NULL, content BYTEA NOT NULL
    );
    CREATE TABLE pillion_proposals (
        id TEXT PRIMARY KEY, team TEXT NOT NULL, author TEXT NOT NULL, note TEXT NOT NULL, created FLOAT8 NOT NULL,
        edits TEXT NOT NULL, state TEXT NOT NULL, decided_by TEXT, diff TEXT
    );
    CREATE TABLE pillion_rule_sets (
        number BIGINT PRIMARY KEY, time FLOAT8 NOT NULL, version TEXT NOT NULL, author TEXT NOT NULL,
        note TEXT NOT NULL, files BYTEA NOT NULL
    );
    CREATE TABLE pillion_sidecars (
        instance TEXT PRIMARY KEY, number BIGINT NOT NULL, version TEXT NOT NULL, errors TEXT NOT NULL,
        seen FLOAT8 NOT NULL
    )
    """,
)
