-- The statements by which operators find and count tasks. Each search gives the next stretch of one index, the newest
-- first, and `sql/searching.py` merges and filters those. So none takes longer as the table grows.

-- name: next_page
updated >= :since AND updated <= :before_updated AND {page}

-- name: search_resting
SELECT {head_columns} FROM envoi.tasks /* INDEXED BY tasks_at_rest */
WHERE namespace = :namespace AND holder IS NULL AND {next_page}

-- name: search_by_state
SELECT {head_columns} FROM envoi.tasks /* INDEXED BY tasks_by_state */
WHERE namespace = :namespace AND state = :state AND (holder = '' OR (holder IS NULL AND state <> 'TASK_STATE_COMPLETED'))
    AND {next_page}

-- name: search_running
-- It has to sort them, but there are no more than the replicas have slots.
SELECT {head_columns} FROM envoi.tasks /* INDEXED BY tasks_held */
WHERE namespace = :namespace AND holder > '' AND {next_page}

-- name: search_by_skill
SELECT {head_columns} FROM envoi.tasks /* INDEXED BY tasks_by_skill */
WHERE namespace = :namespace AND skill = :skill AND skill <> '' AND state = :state AND {next_page}

-- name: of_caller
envoi.tasks /* INDEXED BY tasks_by_owner */ WHERE namespace = :namespace AND caller = :caller AND {is_in_owner_index}

-- name: tenants_of_caller
-- It hops along the index from one tenant to the next.
WITH RECURSIVE hops (name) AS (
    SELECT (SELECT tenant FROM {of_caller} ORDER BY tenant LIMIT 1)
    UNION ALL
    SELECT (SELECT tenant FROM {of_caller} AND tenant > name ORDER BY tenant LIMIT 1) FROM hops WHERE name IS NOT NULL
)
SELECT name FROM hops WHERE name IS NOT NULL

-- name: search_by_owner
SELECT {head_columns} FROM {of_caller} AND tenant = :tenant AND {next_page}

-- name: search_by_context
-- Here and below, MATERIALIZED keeps PostgreSQL from walking an index by time in place of the one that is meant.
WITH found AS MATERIALIZED (
    SELECT {head_columns}, namespace FROM envoi.tasks /* INDEXED BY tasks_by_context */ WHERE context_id = :context_id
)
SELECT {head_columns} FROM found WHERE namespace = :namespace AND {next_page}

-- name: search_by_reference
WITH found AS MATERIALIZED (
    SELECT {head_columns}, namespace FROM envoi.tasks WHERE id IN (
        SELECT task_id FROM envoi.entries /* INDEXED BY entries_by_reference */ WHERE kind = 'error' AND name = :reference
    )
)
SELECT {head_columns} FROM found WHERE namespace = :namespace AND {next_page}

-- name: is_in_trouble
(failing_since IS NOT NULL OR lost_after IS NOT NULL)

-- name: in_trouble
envoi.webhooks /* INDEXED BY webhooks_in_trouble */ WHERE namespace = :namespace AND {is_in_trouble}

-- name: search_by_failed_webhook
WITH found AS MATERIALIZED (SELECT {head_columns} FROM envoi.tasks WHERE id IN (SELECT task_id FROM {in_trouble}))
SELECT {head_columns} FROM found WHERE {next_page}

-- name: count_tasks
-- In the order of the fields of `TaskCount`.
SELECT skill, state, count(*), count(*) FILTER (WHERE holder > ''),
    count(*) FILTER (WHERE holder = '' AND wake_at IS NULL), count(*) FILTER (WHERE holder = '' AND wake_at IS NOT NULL)
FROM envoi.tasks /* NOT INDEXED */ WHERE namespace = :namespace GROUP BY skill, state

-- name: count_webhooks
SELECT ({webhook_backlog}), count(failing_since), count(lost_after) FROM {in_trouble}

-- name: namespaces
SELECT name, root FROM envoi.namespaces

-- name: all_leases
SELECT holder, expires, expires > envoi.clock() FROM envoi.leases
