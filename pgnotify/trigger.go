package pgnotify

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
)

// maxTriggerRows is the most rows of one statement whose keys are sent.
const maxTriggerRows = 10_000

//go:embed trigger.sql
var triggerTemplate string

// TriggerSQL returns statements, safe to run again, that make any write to the table delete the keys of its rows
// from the caches on the channel. The key is the column's value as text, and for a char(n) also with its padding.
// TRUNCATE clears the caches, and so does a statement that changes more than 10,000 rows.
//
// The names are quoted as identifiers, so their case counts. Unless a table has that very name, "a.b" is the table b
// of the schema a. The statements cover the table's present partitions, so run them again after adding one.
// They need PostgreSQL 14 or later, and fail if the table or column does not exist.
func TriggerSQL(channel, table, keyColumn string) string {
	digest := sha256.Sum256([]byte(channel + "\x00" + table + "\x00" + keyColumn))
	return strings.NewReplacer(
		"{{channel}}", literal(channel),
		"{{table}}", literal(table),
		"{{column}}", literal(keyColumn),
		"{{name}}", fmt.Sprintf("defter_%x", digest[:8]),
		"{{maxChannel}}", strconv.Itoa(maxChannel),
		"{{maxRows}}", strconv.Itoa(maxTriggerRows),
		"{{maxPayload}}", strconv.Itoa(maxPayload),
		"{{maxMessage}}", strconv.Itoa(maxMessage),
		"{{pieceBytes}}", strconv.Itoa(pieceBytes),
		"{{clear}}", clearPayload,
	).Replace(triggerTemplate)
}

// literal quotes a string, whatever standard_conforming_strings is. It leaves no dollar sign, which could end
// the block around it.
func literal(s string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`, `$`, `\x24`, "\x00", `\x00`).Replace(s) + "'"
}
