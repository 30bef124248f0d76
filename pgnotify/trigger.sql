DO $install$
DECLARE
	channel    text := {{channel}};
	table_name text := {{table}};
	key_column text := {{column}};
	target     regclass := to_regclass(quote_ident(table_name));
	spellings  text := format('ARRAY[r.%I::text]', key_column);
	announcer  text;
	relative   regclass;
	event      record;
BEGIN
	IF target IS NULL THEN
		target := (SELECT string_agg(quote_ident(part), '.') FROM unnest(string_to_array(table_name, '.')) AS part);
	END IF;
	-- Either mistake would make every write fail.
	IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attname = key_column AND attnum > 0) THEN
		RAISE 'pgnotify: the table "%" has no column "%"', table_name, key_column;
	END IF;
	IF octet_length(channel) NOT BETWEEN 1 AND {{maxChannel}} THEN
		RAISE 'pgnotify: the channel "%" must have 1 to {{maxChannel}} bytes', channel;
	END IF;

	-- A cast to text drops the padding of a char(n), which a program that reads the column gets. A domain has its
	-- base type's output function.
	IF EXISTS (SELECT FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
		WHERE attrelid = target AND attname = key_column AND typoutput = 'bpcharout'::regproc) THEN
		spellings := format('ARRAY[r.%1$I::text, textin(bpcharout(r.%1$I))]', key_column);
	END IF;

	-- Instances that start together take turns.
	PERFORM pg_advisory_xact_lock(hashtext('{{name}}'));

	announcer := (SELECT relnamespace::regnamespace || '.{{name}}' FROM pg_class WHERE oid = target);
	EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', announcer, format($function$
		DECLARE
			old_keys text[]; -- for each row, its key's spellings
			new_keys text[];
			message  text;
			bytes    bytea;
			digest   text;
			pieces   int;
		BEGIN
			IF TG_OP IN ('UPDATE', 'DELETE') THEN
				old_keys := ARRAY(SELECT %2$s FROM old_rows AS r LIMIT {{maxRows}} + 1);
			END IF;
			IF TG_OP IN ('UPDATE', 'INSERT') THEN
				new_keys := ARRAY(SELECT %2$s FROM new_rows AS r LIMIT {{maxRows}} + 1);
			END IF;
			IF TG_OP = 'TRUNCATE' OR greatest(array_length(old_keys, 1), array_length(new_keys, 1)) > {{maxRows}} THEN
				message := '{{clear}}';
			ELSE
				SELECT '{"keys":' || to_json(array_agg(DISTINCT k COLLATE "C"))::text || '}' INTO message
				FROM unnest(old_keys || new_keys) AS k WHERE k IS NOT NULL;
			END IF;

			IF octet_length(message) <= {{maxPayload}} THEN
				PERFORM pg_notify(%1$L, message);
			ELSIF octet_length(message) > {{maxMessage}} THEN
				PERFORM pg_notify(%1$L, '{{clear}}');
			ELSIF message IS NOT NULL THEN
				bytes := convert_to(message, getdatabaseencoding());
				digest := encode(sha256(bytes), 'hex');
				pieces := (length(bytes) - 1) / {{pieceBytes}} + 1;
				FOR n IN 1..pieces LOOP
					PERFORM pg_notify(%1$L, json_build_object('piece', json_build_object('id', digest, 'n', n, 'of', pieces,
						'base64', replace(encode(substr(bytes, (n - 1) * {{pieceBytes}} + 1, {{pieceBytes}}), 'base64'), chr(10), '')))::text);
				END LOOP;
			END IF;
			RETURN NULL;
		END
	$function$, channel, spellings));

	-- A statement fires only the triggers of the table that it names, which may be a partition or a parent.
	FOR relative IN
		WITH RECURSIVE
			below(id) AS (SELECT target::oid UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = id),
			above(id) AS (SELECT target::oid UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = id)
		SELECT attrelid FROM pg_attribute
		WHERE attrelid IN (TABLE below UNION TABLE above) AND attname = key_column
		ORDER BY attrelid
	LOOP
		FOR event IN VALUES
			('insert', 'REFERENCING NEW TABLE AS new_rows'),
			('update', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
			('delete', 'REFERENCING OLD TABLE AS old_rows'),
			('truncate', '')
		LOOP
			EXECUTE format('CREATE OR REPLACE TRIGGER {{name}}_%1$s AFTER %1$s ON %2$s %3$s EXECUTE FUNCTION %4$s()',
				event.column1, relative, event.column2, announcer);
			-- Even for a session that turns triggers off with session_replication_role.
			EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER {{name}}_%s', relative, event.column1);
		END LOOP;
	END LOOP;
END
$install$;
