// The admin API's JSON, as far as the console reads it. Only type checks use this file.

/**
 * @typedef {import("./dom.js").Content} Content
 * @typedef {Record<string, string>} Values a form's fields, by name
 */

/**
 * @typedef {object} Queue
 * @property {string} name
 * @property {string} kind
 * @property {boolean} paused
 * @property {number} delayed
 * @property {number | null} oldest_message_age_ms
 * @property {number | null} max_deliveries
 * @property {number} [redelivery_delay_ms]
 * @property {number} [redelivery_multiplier]
 * @property {number} [max_redelivery_delay_ms]
 * @property {string} [consumer_mode]
 * @property {number} [ack_timeout_ms]
 * @property {string} [persistence_mode]
 * @property {number} [duplicate_window_ms]
 * @property {string} [dead_letter_queue]
 * @property {boolean} [dead_letter_expired]
 */

/**
 * @typedef {string | {base64: string}} Data text, or bytes that are not text
 * @typedef {Data | null | boolean | number | bigint | {int: string} | {float: string}} Property
 * @typedef {number | bigint} Sequence
 */

/**
 * The start of a message, as a list shows it.
 * @typedef {object} Preview
 * @property {Sequence} sequence
 * @property {string} cursor
 * @property {string} topic
 * @property {number} time_ms
 * @property {Record<string, Property>} properties
 * @property {string} body
 * @property {number} body_bytes
 * @property {boolean} is_base64
 * @property {boolean} [is_body_withheld]
 */

/**
 * @typedef {object} WholeMessage
 * @property {Sequence} sequence
 * @property {string} topic
 * @property {boolean} persistent
 * @property {number} priority
 * @property {number} time_ms
 * @property {number} [expiry_ms]
 * @property {number} [redeliveries]
 * @property {string} [id]
 * @property {Data} [correlation_id]
 * @property {string} [reply_to]
 * @property {string} [content_type]
 * @property {string} [type]
 * @property {Record<string, Property> | [string, Property][]} [properties] a list if a name repeats
 * @property {Data} body
 */

/**
 * Which of a queue's messages a request is for.
 * @typedef {object} Selection
 * @property {string} [selector]
 * @property {number} [older_than_ms]
 * @property {string} [root]
 * @property {Sequence[]} [sequences]
 */

/**
 * A purge, move, copy, redrive, export or import.
 * @typedef {object} Operation
 * @property {string} id
 * @property {"purge" | "move" | "copy" | "redrive" | "export" | "import"} kind
 * @property {string} queue
 * @property {string | null} to
 * @property {boolean} dry_run
 * @property {"running" | "done" | "stopped" | "failed"} state
 * @property {number} count
 * @property {number | null} total
 * @property {{reason: string, count: number}[]} left
 * @property {string | null} error
 */

/**
 * @typedef {object} Scheduled
 * @property {string} id
 * @property {number} due_ms
 * @property {string | null} queue
 * @property {string} client_id
 * @property {Preview} message
 */

/**
 * @typedef {object} Consumer
 * @property {string} queue
 * @property {number} unacknowledged
 * @property {number | null} oldest_unacknowledged_ms
 * @property {number} rate
 * @property {boolean} is_standby
 * @property {boolean} is_stuck
 */

/**
 * @typedef {object} Client
 * @property {number} connection
 * @property {string} client_id
 * @property {string} protocol
 * @property {string} address
 * @property {Consumer[]} consumers
 */

/**
 * @typedef {object} Status
 * @property {Record<string, number>} paused
 * @property {Record<string, number>} dead_letters
 * @property {{client_id: string, queue: string, unacknowledged: number, oldest_unacknowledged_ms: number}[]} stuck_consumers
 * @property {number} scheduled
 * @property {number} scheduled_bytes
 * @property {{prepared: number, in_doubt: number, oldest_age_ms: number | null}} xa
 */

/**
 * @typedef {object} XaBranch
 * @property {string} xid
 * @property {"prepared" | "committed" | "rolled-back"} state
 * @property {number} age_ms
 * @property {string | null} user
 * @property {string} client_id
 * @property {number} sends
 * @property {number} acknowledgements
 */

/**
 * @typedef {object} OtherRouter
 * @property {string} name
 * @property {string[] | null} route
 * @property {string[]} last_route
 * @property {number} depth
 */

/**
 * The part of a status that the map is drawn from.
 * @typedef {object} NetworkStatus
 * @property {string} router
 * @property {OtherRouter[]} routers
 * @property {{router: string}[]} links
 * @property {[string, string][]} distant_links
 * @property {{name: string, address: string, problem: string | null}[]} connectors
 * @property {{instances: {name: string, state: string, reachable: boolean}[]} | null} replication
 */

/**
 * @typedef {object} Summary
 * @property {string} version
 * @property {number} depth
 * @property {string | null} deepest_queue
 * @property {number | null} oldest_message_age_ms
 * @property {number} stored_bytes
 * @property {number} spare_disk_bytes
 * @property {number | null} certificate_expiry_ms
 * @property {string[]} warnings
 * @property {number} warning_count
 */

/**
 * @typedef {object} FleetRouter
 * @property {string} name
 * @property {boolean} is_reachable
 * @property {number | null} since_ms
 * @property {string[]} route
 * @property {number} waiting_here
 * @property {Summary | null} summary
 * @property {number | null} summary_age_ms
 * @property {string | null} problem
 */

/**
 * @typedef {object} AuditRecord
 * @property {number} id
 * @property {number} time_ms
 * @property {string | null} user
 * @property {string} from
 * @property {string | null} via
 * @property {string | null} to
 * @property {string} action
 * @property {string} details
 * @property {"unknown" | "done" | "failed" | "refused"} outcome
 * @property {string} note
 */

export {};
