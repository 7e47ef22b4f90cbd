-- pg_dump skips an extension's tables unless it is told that they hold the user's data.
SELECT pg_extension_config_dump('recall_guard.baselines', '');
SELECT pg_extension_config_dump('recall_guard.baselines_id_seq', '');
SELECT pg_extension_config_dump('recall_guard.approved_queries', '');
SELECT pg_extension_config_dump('recall_guard.checks', '');
