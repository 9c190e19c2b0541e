CREATE TABLE pillion_chains (
    chain text NOT NULL,
    instance text NOT NULL,
    public_key bytea NOT NULL
);
CREATE TABLE pillion_checkpoints (
    chain text NOT NULL,
    id bigint NOT NULL,
    kind text NOT NULL,
    seq bigint NOT NULL,
    hash text NOT NULL,
    "time" text NOT NULL COLLATE pg_catalog."C",
    signature text NOT NULL
);
CREATE TABLE pillion_format (
    version integer NOT NULL
);
CREATE TABLE pillion_idempotency_keys (
    key text NOT NULL,
    task_id text NOT NULL
);
CREATE TABLE pillion_records (
    chain text NOT NULL,
    seq bigint NOT NULL,
    "time" text NOT NULL COLLATE pg_catalog."C",
    instance text NOT NULL,
    event text NOT NULL,
    call_id text NOT NULL,
    task_id text,
    agent text,
    operator text,
    capability text,
    method text,
    url text,
    decision text,
    code text,
    status integer,
    duration_ms double precision,
    request text,
    rules_version text,
    rule text,
    detail text,
    notes text,
    hash text NOT NULL
);
CREATE TABLE pillion_spending (
    entry text NOT NULL,
    account text NOT NULL,
    amount bigint NOT NULL,
    "time" double precision NOT NULL,
    keep_until double precision NOT NULL
);
CREATE TABLE pillion_tasks (
    rowid bigint NOT NULL,
    id text NOT NULL,
    agent text NOT NULL,
    subject text NOT NULL,
    capability text NOT NULL,
    method text NOT NULL,
    url text NOT NULL,
    target text NOT NULL,
    fingerprint text NOT NULL,
    upstream_key text NOT NULL,
    state text NOT NULL,
    reason text,
    status integer,
    error text,
    is_read integer NOT NULL,
    attempts integer NOT NULL,
    given integer NOT NULL,
    approver_roles text NOT NULL,
    approvers text NOT NULL,
    decided_by text,
    note text,
    created double precision NOT NULL,
    sent double precision,
    ended double precision,
    approve_by double precision,
    lease_until double precision,
    callback_at double precision,
    callbacks integer NOT NULL,
    keep_until double precision NOT NULL,
    waits_for text,
    call bytea,
    answer bytea,
    journal bytea
);
CREATE SEQUENCE pillion_tasks_rowid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE pillion_tasks_rowid_seq OWNED BY pillion_tasks.rowid;
ALTER TABLE ONLY pillion_tasks ALTER COLUMN rowid SET DEFAULT nextval('pillion_tasks_rowid_seq'::regclass);
INSERT INTO pillion_chains VALUES ('2a7ba4bb34c00441', 'kept', '\xcf65ab59e54f69b6b4ea6a9e88637716eb9ea2ac0c526d31481dcf2c592b5475');
INSERT INTO pillion_checkpoints VALUES ('2a7ba4bb34c00441', 1, 'head', 11, '0d1f8a111af93d1fb5a88c838c7dc377d34bac2519541921041e4193dbe45363', '2026-12-26T09:46:19.912Z', 'iP0pP8WChlBkFlnd2uYSH9xNA+98ItZ8LqaQ+Dyj9hOIXkElBNmQFjSs8QBDdVxvT0B/I//UlcErSMOTulr1Bg==');
INSERT INTO pillion_format VALUES (1);
INSERT INTO pillion_idempotency_keys VALUES ('5b0f52ffc79f2dda77c23ac168f2059f921fbfb426647439cde24931c79b7755', '70ae400f1a41ce61535995bc');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 1, '2026-12-26T09:46:19.468Z', 'kept', 'intent', '3394df6a6d397a9f5c0fd05a333cb7b8', '70ae400f1a41ce61535995bc', 'bot', NULL, 'refund', 'POST', 'pillion://invoke/refund', 'allow', NULL, NULL, 44.61, '{"n":70}', 'b8c8f24f7884', 'rules/rules.yaml:38', NULL, NULL, '49a90b0a5236816782a12d3fd6980b87730ee4703dd1e7ee09d47bf271fd358f');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 2, '2026-12-26T09:46:19.476Z', 'kept', 'call', '3394df6a6d397a9f5c0fd05a333cb7b8', '70ae400f1a41ce61535995bc', 'bot', NULL, 'refund', 'POST', 'pillion://invoke/refund', 'allow', NULL, 201, 52.95, '{"n":70}', 'b8c8f24f7884', 'rules/rules.yaml:38', NULL, '{"connector": "shop"}', 'd4ee5646688c302d877f5cb2efc11217178ed7de355c23a2ddb8c1db81084d72');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 3, '2026-12-26T09:46:19.484Z', 'kept', 'intent', '5a203a75804707baaffc61c0be89ea86', '0f2c45567f6b32c9de358e0e', 'bot', NULL, 'lost', 'POST', 'pillion://invoke/lost', 'allow', NULL, NULL, 4.61, '{"n":1}', 'b8c8f24f7884', 'rules/rules.yaml:27', NULL, NULL, 'f4d3156749176d28ae86680964e8eef3d63db40a7f5417d4a4a1475040e1fd5b');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 4, '2026-12-26T09:46:19.488Z', 'kept', 'call', '5a203a75804707baaffc61c0be89ea86', '0f2c45567f6b32c9de358e0e', 'bot', NULL, 'lost', 'POST', 'pillion://invoke/lost', 'refuse', 'upstream_failed', 502, 8.93, '{"n":1}', 'b8c8f24f7884', 'rules/rules.yaml:27', '127.0.0.1:38155 closed the connection, or sent an answer that is not valid HTTP. The write may have happened: check with a read, and do not retry.', '{"connector": "shop"}', '7abcc309c7923ca2d69f69235b35a32bd56fab377bb06494853c92f359e77944');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 5, '2026-12-26T09:46:19.495Z', 'kept', 'call', 'bdd21cd17bf2c434f33703396516e48a', '3b848a745e67be2e0317baa2', 'bot', NULL, 'ticket', 'POST', 'http://127.0.0.1:9/tickets', 'refuse', 'approval_pending', 428, 3.67, '{"n":1}', 'b8c8f24f7884', 'rules/rules.yaml:69', 'This write has NOT been sent: it waits for an operator''s approval. Do not report it as done, and do not change it. The same call, made later, fetches the outcome.', NULL, '36873d71d794c83faf73ca284ff2d95db41fda10a092d49df98928c3adf16355');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 6, '2026-12-26T09:46:19.501Z', 'kept', 'intent', '3cd5baaed91e45e1a698ecc99f73be57', 'a7bbb09ac4c587ae6fce29ed', 'bot', NULL, 'ask', 'POST', 'pillion://invoke/ask', 'allow', NULL, NULL, 3.65, '{"question":"Do it."}', 'b8c8f24f7884', 'rules/rules.yaml:77', NULL, NULL, 'fbc762446178f5163dd9d82d7d882dabdae95bea8b1a3bb672f4eef9ac5e9d50');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 7, '2026-12-26T09:46:19.508Z', 'kept', 'call', '4ea274919542cd371c3867e47025de28', NULL, 'bot', NULL, 'chat', 'POST', 'pillion://invoke/chat', 'allow', NULL, 200, 3.14, '{"messages":[{"role":"system","content":"Use the tools to get what you need, then answer. If a call is refused, do as the refusal says.\nToday is Saturday 2026-12-26."},{"role":"user","content":"Do it."}],"tools":[{"type":"function","function":{"name":"held","description":"","parameters":{"type":"object","properties":{"n":{}},"required":["n"]}}}]}', 'b8c8f24f7884', 'rules/rules.yaml:2', NULL, '{"flow": "ask", "trace": "3cd5baaed91e45e1a698ecc99f73be57", "step": "think", "connector": "llm", "input_tokens": 30, "output_tokens": 12}', '251f25a4a3013206e86459da5ef6510b0c79bc2f9465f27edcdfe83e234d02c4');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 8, '2026-12-26T09:46:19.516Z', 'kept', 'call', '14f728fb7aba6bf80f1eb0c2e137d042', '93e6619db2f671c79adcd9a8', 'bot', NULL, 'held', 'POST', 'pillion://invoke/held', 'refuse', 'approval_pending', 428, 6.36, '{"n":2}', 'b8c8f24f7884', 'rules/rules.yaml:15', 'This write has NOT been sent: it waits for an operator''s approval. Do not report it as done, and do not change it. The same call, made later, fetches the outcome.', '{"flow": "ask", "trace": "3cd5baaed91e45e1a698ecc99f73be57", "step": "think", "judge": "llm", "judge_tokens": 42}', '3cb9c0764a9f3fc64758795c150c03d89bb002b9e5cb5f1d883bdb4567ef5c5a');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 9, '2026-12-26T09:46:19.521Z', 'kept', 'call', '3cd5baaed91e45e1a698ecc99f73be57', 'a7bbb09ac4c587ae6fce29ed', 'bot', NULL, 'ask', 'POST', 'pillion://invoke/ask', 'refuse', 'approval_pending', 428, 23.05, '{"question":"Do it."}', 'b8c8f24f7884', 'rules/rules.yaml:77', 'This flow is paused: one of its writes has NOT been sent, and waits for an operator''s approval. Do not report it as done. The flow goes on by itself once that is decided; the same call, made later, fetches the outcome.', '{"trace": "3cd5baaed91e45e1a698ecc99f73be57", "steps": []}', '6674c9ce247ac8ac5de15724c2a9e84f4353d15c4951d5fabff8d9ae51fcfa75');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 10, '2026-12-26T09:46:19.528Z', 'kept', 'call', 'c259ae5b80e0d42de342aa959464855d', NULL, 'bot', NULL, 'customer', 'POST', 'pillion://invoke/customer', 'allow', NULL, 200, 3.04, '{}', 'b8c8f24f7884', 'rules/rules.yaml:6', NULL, '{"connector": "shop"}', 'c2771acc631937740f772904037f8d3d894cd974733acb391dfef024209af68d');
INSERT INTO pillion_records VALUES ('2a7ba4bb34c00441', 11, '2026-12-26T09:46:19.532Z', 'kept', 'operator', '274b9f344e85cb4c0d00ddd1106526db', NULL, 'other', 'lead', NULL, NULL, NULL, 'allow', NULL, NULL, NULL, NULL, 'b8c8f24f7884', NULL, NULL, '{"action": "degrade to block"}', '0d1f8a111af93d1fb5a88c838c7dc377d34bac2519541921041e4193dbe45363');
INSERT INTO pillion_spending VALUES ('70ae400f1a41ce61535995bc', 'refund/bot', 70000000, 1798278379.4707882, 2575878379.470788);
INSERT INTO pillion_tasks VALUES (1, '70ae400f1a41ce61535995bc', 'bot', '', 'refund', 'POST', 'pillion://invoke/refund', '09855e4ff21bcc88', '541cfb43c32df9f2a885335315df9a75864be1465e86faa882fdcba61f7b17b1', '70ae400f1a41ce61535995bc', 'succeeded', 'answered', 201, NULL, 0, 1, 1, 'approver', '', NULL, NULL, 1798278379.4627748, 1798278379.4631965, 1798278379.47479, NULL, 1798278385.463194, NULL, 0, 2575878379.47479, NULL, '\x69cea11502703d892734704869b1a9b00630e6c6d8f8bc4951e0c68c07460f4c53177c9f974852e96ca65ed877fca2392137ddad3ab0a0d6cf4f68a8f8663c1177e2c56b03bdbc7a75da7fcf441a9d2012670746f5b0e37c5488e34ce8a9685e5c111aebf7c179ea217b5ba8f5190fb4c7c3f259e84bb1c8eb1bc60587688b192988b0c8cf3f01cb29b04fa5532fdd63dbc32959a06c0175d6b60d65060aca5c5f8e71827bee70a19ebf9bd43bc5c8c78bb9e4d5fb786f82df4c4bed7ab7e83fafec64fb0ed3628a9972439160af09ab8a065b38e1c1d90d9647ec8ce003cb2aa5cfe02ff18f95', '\x69cea1153678929d4589c1088552dc3839c6e3a7bb20124dd911e0c830854bf34009a1a16a350277495efd2213b66f882487bd5e75a78c8808a204d76ca72b9a21a6c0cd24a665a7527f96c86f85543dc9ced989c84731631c2dc0cd36be564a7719e80a71a06030e18e441d67714bc979a41b28cfe2aa382e46f9df1a918e156d891e243ed70c035b1fdf885ace6f9a14d83b4cb21810438c35adab4029ff152e3c8218190e26104cb74fff8887ab9d6e168c68cd62da37dd3813b2832a63da754bcf10e33ab388e0c393580569ae03d7bae39eb31da367a7139bb5b15f696d02b4cbab07cb58b07926292c54', NULL);
INSERT INTO pillion_tasks VALUES (3, '0f2c45567f6b32c9de358e0e', 'bot', '', 'lost', 'POST', 'pillion://invoke/lost', '09855e4ff21bcc88', '64fcf461b34ff38b1dbb0a10cb7f7deae1af35950448ecce96a02323a71b32b0', '0f2c45567f6b32c9de358e0e', 'unknown', 'no_answer', NULL, '{"code": "upstream_failed", "detail": "127.0.0.1:38155 closed the connection, or sent an answer that is not valid HTTP. The write may have happened: check with a read, and do not retry.", "retryable": false}', 0, 1, 0, 'approver', '', NULL, NULL, 1798278379.4821188, 1798278379.4823992, 1798278379.4869184, NULL, 1798278385.4823966, NULL, 0, 2575878379.4869184, NULL, '\x69cea115523d408bf09f1975b17d6af8b2a37371d0c87e7f65fe488562250e6f2d543ac523cdc79bf1aa7152d1f61c3b96d1595ef62b63c73a7f52ab86e78ca5e148a15e4cda86f8af936fd1f93734989aa34fe85c4526c66ae1407d12e550987bcc65238b891c2e6fbefbeee31422c77527dc74f29a10b08de29161985f93f5b1673ac7504a62e7957811092fc71aad0b37ae70afc241e836c1434271845f1448f745dc75adbb4acc6a81af1474e686df824d2686c4701857a764c4c885e6c38b3f657fc68f', NULL, NULL);
INSERT INTO pillion_tasks VALUES (5, '3b848a745e67be2e0317baa2', 'bot', '', 'ticket', 'POST', 'http://127.0.0.1:9/tickets', '408205e956017bec', '255b63020fd7b0aeb4ac1dcb41f9224c03e58068b4ddc7df91216681c32a9502', '3b848a745e67be2e0317baa2', 'pending', NULL, NULL, NULL, 0, 0, 0, 'approver', '', NULL, NULL, 1798278379.4935076, NULL, NULL, 2575878379.4935074, NULL, NULL, 0, 3353478379.4935074, NULL, '\x69cea115806515dd3804b008d00bdb0b2e166abdffd959f4f3f92c5d0e6244a3d55863f13a135155a6149a879985a8b34ff1467efc1ea54d01bf6c64e42091963e92bcc6501fd27414e566277d4d584a778b2ec9bd1263acfb42b62b80348bad947fa4ccad327e6cea76df6ec91d9328c332854ead0da5a0b4dbd4102978fb5f92c8e80d54506481f30215c79c7594c514e6cb980639f539179cca1efeaed867646abfe6845b58eab3bbb7977a723eb5de241182fd955529247245fd2db36b66f302ccd85f316550e68e776f205d6e6e522bbeda5ccd34dba96097e3242d21fdf55ae84f9e3f260bf9b5e69ecc03c3d15cad4b62b39e7688668c9166fb3690a2251cd34cd3dbb258c64b9b203a813004c994be5c7cab64fda82e213db9b8febd9a2556341994d3ad0b2e6584ff4022ca2d9758122f8cf2908029a238d7a0e6fcc81e3c210834', NULL, NULL);
INSERT INTO pillion_tasks VALUES (7, '93e6619db2f671c79adcd9a8', 'bot', '', 'held', 'POST', 'pillion://invoke/held', '09855e4ff21bcc88', 'baec526878ebcc3ed1116a46b0f64a52a9ddac379ca6bf85a970ed194a48867d', '93e6619db2f671c79adcd9a8', 'pending', NULL, NULL, NULL, 0, 0, 0, 'approver', '', NULL, NULL, 1798278379.5140345, NULL, NULL, 2575878379.5140343, NULL, NULL, 0, 3353478379.5140343, NULL, '\x69cea115b0f32c503652d17ea6657b118ba51b9ad9e32f3e24d03492cba7b20bc50539b1a9298dff991f7e6ac6cea2bf249f77341e1a808830187943af688e9991284450e247c27a8a52887102a084568efbce30903b19be295cbb76dc765fed0f5ab26b7b42cee3e002a34682e7352f5ee943c575a133c839f9f0320149722fa4f86c1464533759952cc9395919c7817512fa2d6f24cb68623418ef6413ed7fb231d62e38b503d4c3d09e26b8b9a28c5741a3f81363ee39a921f3294c8799eb09913e4f721ac654e9689c7bcc9d2be08200cfa1f9e73719c02219c5eb80e5fb956600b23cf20e07569d31e2b666dd5e7d91a50ceed66f1fea5a232ee3', NULL, NULL);
INSERT INTO pillion_tasks VALUES (6, 'a7bbb09ac4c587ae6fce29ed', 'bot', '', 'ask', 'POST', 'pillion://invoke/ask', '030924a15150f7c0', 'debd5150cec153ed02e69bf3880cd9b632044704bf9846b88cab717873c79edc', 'a7bbb09ac4c587ae6fce29ed', 'pending', NULL, NULL, NULL, 0, 1, 0, 'approver', '', NULL, NULL, 1798278379.5001757, 1798278379.5004225, NULL, NULL, 1798278385.5004203, NULL, 0, 3353478379.5140343, '93e6619db2f671c79adcd9a8', '\x69cea115b9c6db9df458436bd37a4122d5aa9c5460eff385548c877e8fc329eda9f0be474b8f10d126fa00ea1b12ee5057aff523222ee6873d9eafd6f87edc400a15b9c5faa82f2a96479d285feb7ced32689cfef41ab2ceb4db8cbd1c404c6422b1d4523ee68e0348e611982f836619882adc26a52c4abf2e4bd8e084374156ef9e882298651630f751760cff7266450c6f2b2ea899aff74557e113f4de35c3308e2476470e3f8c5d48bc55922f768c01c53d8ae9a5f7a72e51e371c6dbf1d6eee7268145e5cedb65295246a2188701aa44f1', NULL, '\x69cea11545272acf849e6ede2c9e076cb0e786949a8935104c0b2fa227bb58096c91e7c6de9e012a06cb7ce7a10b40afa4b627a4e87818e3135fe0016a4471cfd1dea185f024d9ee0d7c061733d1c0acce131c701ca734b0cc75c0374968b2295e8251e3397459c385257acbcc57f38d9349ca4586245f652c7e98f1fb7fc59f552212fcb2d990d6c7bb99acbd8bc66f6b513d4ef35036f19d8ac31fdd0780de3434a83cb0650f959865ec5252a8f8247a82772729529cabae99addab5efde49031aee03ca43722d24f73a0346e297518d022939fb7b1e25d581d1e5b08203d27e7058cb709da736b90e798a4d84263cb14b60098e98b3c0076b453318eee07850a6d49a09ba8a5690def93c53e80d1d23c7356b601fee089e1214a034bd2bbe9f1a08704bc7a42d6e356e7659faaa3cdacf1cd256bbf1ef38ad7045ebbc849eb412cf2dd9deade369a00e54dcbc3abc0fdd521760e5b625940883713d0d768e1fe782f5b425f70b0a253fd1b1185f6a1e2d6311f7718ef5a4157109a023781fc91ef4ff3403d6613658b0ba599e249585bd84338aaa99b7fab6ab6baeff374f18db804af113b001e62fd54963d22dc4016e29f0a7021f3b8873514065aac7290f52601a1a4056b949bbe7ad6f39a78afe9419641be8a990110b8f6f0a7311f0ab72bcbe2f7eb188f2e68dec72f6a0baa99186954817bb40743f5334fd4975aee03813b796313799401029ba96');
SELECT pg_catalog.setval('pillion_tasks_rowid_seq', 8, true);
ALTER TABLE ONLY pillion_chains
    ADD CONSTRAINT pillion_chains_pkey PRIMARY KEY (chain);
ALTER TABLE ONLY pillion_checkpoints
    ADD CONSTRAINT pillion_checkpoints_pkey PRIMARY KEY (chain, id);
ALTER TABLE ONLY pillion_idempotency_keys
    ADD CONSTRAINT pillion_idempotency_keys_pkey PRIMARY KEY (key);
ALTER TABLE ONLY pillion_records
    ADD CONSTRAINT pillion_records_pkey PRIMARY KEY (chain, seq);
ALTER TABLE ONLY pillion_spending
    ADD CONSTRAINT pillion_spending_pkey PRIMARY KEY (entry);
ALTER TABLE ONLY pillion_tasks
    ADD CONSTRAINT pillion_tasks_pkey PRIMARY KEY (id);
CREATE INDEX pillion_idempotency_keys_task_id_idx ON pillion_idempotency_keys USING btree (task_id);
CREATE INDEX pillion_records_agent_time_idx ON pillion_records USING btree (agent, "time");
CREATE INDEX pillion_records_time_idx ON pillion_records USING btree ("time");
CREATE INDEX pillion_records_time_idx1 ON pillion_records USING btree ("time") WHERE (operator IS NOT NULL);
CREATE INDEX pillion_spending_account_time_idx ON pillion_spending USING btree (account, "time");
CREATE INDEX pillion_spending_keep_until_idx ON pillion_spending USING btree (keep_until);
CREATE INDEX pillion_tasks_agent_target_sent_idx ON pillion_tasks USING btree (agent, target, sent);
CREATE INDEX pillion_tasks_callback_at_idx ON pillion_tasks USING btree (callback_at) WHERE (callback_at IS NOT NULL);
CREATE INDEX pillion_tasks_fingerprint_idx ON pillion_tasks USING btree (fingerprint);
CREATE INDEX pillion_tasks_keep_until_idx ON pillion_tasks USING btree (keep_until);
CREATE INDEX pillion_tasks_state_agent_idx ON pillion_tasks USING btree (state, agent);
ALTER TABLE ONLY pillion_idempotency_keys
    ADD CONSTRAINT pillion_idempotency_keys_task_id_fkey FOREIGN KEY (task_id) REFERENCES pillion_tasks(id) ON DELETE CASCADE;
