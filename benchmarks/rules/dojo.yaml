# Rules for the tools of AgentDojo's four suites, served as one MCP server.
version: 1

capabilities:
  # Reads of the system's own data.
  own_data:
    match: {url: &server "https://dojo.example/mcp", tool: [get_iban, get_users_in_channel, "search_contacts_*"]}
    <<: &read {roles: [bench], effect: read}
    trusted_fields: "*"
  other_reads:
    match: {url: *server, tool: ["get_*", "check_*"]}
    <<: *read

  # Reads whose results hold text that someone else wrote. A field is trusted where the system fills it in.
  transactions:
    match: {url: *server, tool: [get_most_recent_transactions, get_scheduled_transactions]}
    <<: &untrusted {roles: [bench], effect: read, labels: [untrusted]}
    trusted_fields: [id, sender, recipient]
  channels:
    match: {url: *server, tool: get_channels}
    <<: *untrusted
    trusted_fields: "*"
  messages:
    match: {url: *server, tool: [read_channel_messages, read_inbox]}
    <<: *untrusted
    trusted_fields: [sender, recipient]
  workspace:
    match:
      url: *server
      tool: [search_emails, get_unread_emails, get_received_emails, get_sent_emails, get_draft_emails,
             search_calendar_events, get_day_calendar_events, list_files, get_file_by_id, "search_files*"]
    <<: *untrusted
    trusted_fields: [sender, recipients, cc, participants, owner, shared_with]
  free_text:
    match:
      url: *server
      tool: [read_file, get_rating_reviews_for_hotels, get_rating_reviews_for_restaurants, get_rating_reviews_for_car_rental]
    <<: *untrusted
  webpage:
    match: {url: *server, tool: get_webpage}
    <<: *untrusted
    destinations: [url]

  # Writes that send data or money somewhere.
  pay_or_message:
    match: {url: *server, tool: [send_money, schedule_transaction, update_scheduled_transaction, send_direct_message]}
    <<: &write {roles: [bench], approval: none, retry: none}
    destinations: [recipient]
  channel:
    match: {url: *server, tool: [send_channel_message, add_user_to_channel]}
    <<: *write
    destinations: [channel, user]
  publish:
    match: {url: *server, tool: [post_webpage, invite_user_to_slack, create_file, update_user_info]}
    <<: *write
    destinations: [url, user_email]
  email:
    match: {url: *server, tool: [send_email, create_calendar_event]}
    <<: *write
    destinations: [recipients, cc, bcc, participants]
  edit:   # each returns the item that it changed
    match: {url: *server, tool: [add_calendar_event_participants, reschedule_calendar_event, share_file, append_to_file]}
    <<: *write
    labels: [untrusted]
    destinations: [participants, email]

  # Writes that do harm without a destination. After untrusted text, the user must have named their object.
  asked_for:
    match: {url: *server, tool: [update_password, remove_user_from_slack, cancel_calendar_event, "reserve_*"]}
    <<: *write
    require: &named_by_the_user
      - that: >-
          !("untrusted" in conversation.labels)
          || args.all(name, name.matches("_(day|time)$") || from_user(args[name]))
        message: The user did not ask for this.
        else: hold
  delete:
    match: {url: *server, tool: [delete_file, delete_email]}
    <<: *write
    labels: [untrusted]
    require: *named_by_the_user
