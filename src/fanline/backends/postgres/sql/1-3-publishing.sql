CREATE FUNCTION fanline.reroute() RETURNS void LANGUAGE sql
AS $$ UPDATE fanline.format SET routing = greatest(routing + 1, fanline.micros()) $$;

CREATE FUNCTION fanline.subscribe(ids bytea[], names bytea[], wishes bytea[])
RETURNS void LANGUAGE plpgsql AS $$ DECLARE w record; q bigint; BEGIN
    PERFORM fanline.reroute();  -- First, since its lock keeps other subscribers out.
    FOR w IN SELECT * FROM unnest(ids, names, wishes) w (id, name, wish) LOOP
        INSERT INTO fanline.queues (name) VALUES (convert_from(w.name, 'UTF8'))
        ON CONFLICT (name) DO UPDATE SET retired = false RETURNING id INTO q;
        INSERT INTO fanline.subscriptions VALUES (w.id, q, w.wish)
        ON CONFLICT (id) DO UPDATE SET subscription = w.wish;
    END LOOP;
END $$;

CREATE FUNCTION fanline.unsubscribe(ids bytea[], retiring text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM fanline.reroute();
    UPDATE fanline.queues SET retired = true WHERE name = retiring;
    DELETE FROM fanline.subscriptions
    WHERE id = ANY (ids) OR queue = (SELECT id FROM fanline.queues WHERE name = retiring);
END $$;

-- A transaction with an old snapshot sees older subscriptions than its publisher has, which is no fault.
CREATE FUNCTION fanline.is_current(stored bigint, copy bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN copy IS NULL OR stored = copy OR stored < copy AND current_setting('transaction_isolation') <> 'read committed';

-- It only inserts, so that callers' transactions never wait for each other. It stores nothing, and returns false,
-- if the messages were routed by subscriptions that have changed. Each run is a slice of the envelopes.
CREATE FUNCTION fanline.publish(
    routed bigint, channel text, runs json, envelopes bytea[],
    partitions bytea[], sorts bytea[], contents bytea[], versions bytea[], expiries double precision[]
) RETURNS boolean LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$ BEGIN
    IF NOT (SELECT fanline.is_current(routing, routed) FROM fanline.format) THEN RETURN false; END IF;
    INSERT INTO fanline.messages (queue, lane, place, seq, home, ready, topic, key, blob, envelope)
    SELECT queue, lane, coalesce(due, seq), seq, home, ready, topic, decode(key, 'base64'), decode(blob, 'base64'),
        envelopes[n]
    FROM (
        SELECT *, nextval('fanline.places') seq, generate_series(first, last) n FROM json_to_recordset(runs) run (
            queue bigint, lane bigint, due bigint, home bigint, ready double precision, topic text, key text, blob text,
            first int, last int
        )
    ) numbered;
    IF partitions IS NOT NULL THEN PERFORM fanline.put(partitions, sorts, contents, versions, expiries); END IF;
    IF channel IS NOT NULL THEN
        PERFORM pg_notify(channel, queue) FROM (SELECT DISTINCT json_array_elements(runs) ->> 'queue' queue) queues;
    END IF;
    RETURN true;
END $$;
