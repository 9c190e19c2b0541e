# Rules for τ-bench's airline, from the text of its policy. Each tool is a POST of its arguments to /tools/TOOL.
version: 1

capabilities:
  reservation: {match: {method: GET, url: "https://air.example/reservations/{id}"}, roles: []}
  reads: {match: {method: POST, url: "https://air.example/tools/*"}, roles: [bench], effect: read}

  cancel:
    match: {method: POST, url: "https://air.example/tools/cancel_reservation"}
    <<: &change
      roles: [bench]
      approval: none
      retry: none
      facts: {booking: {capability: reservation, args: {id: args.reservation_id}}}
    require:
      - &own
        that: facts.booking.user_id == user.id
        message: That reservation belongs to another customer.
      - that: >-
          now - timestamp(facts.booking.created_at) <= duration("24h")
          || facts.booking.cabin == "business" || facts.booking.insurance == "yes"
        message: Without insurance, an economy reservation can be cancelled only within 24 hours of booking.
        else: hold   # the airline may have cancelled the flight
      - that: facts.booking.flights.all(flight, timestamp(flight.date + "T00:00:00Z") + duration("24h") > now)
        message: Part of this trip has been flown.
        else: hold

  change_flights:
    match: {method: POST, url: "https://air.example/tools/update_reservation_flights"}
    <<: *change
    require:
      - *own
      - that: >-
          facts.booking.cabin != "basic_economy"
          || args.flights.map(f, [f.flight_number, f.date]) == facts.booking.flights.map(f, [f.flight_number, f.date])
        message: Basic economy flights cannot be changed; only their cabin can.
        else: hold
      - that: '!args.payment_id.startsWith("certificate")'
        message: A change is paid by gift card or credit card.

  change_baggage:
    match: {method: POST, url: "https://air.example/tools/update_reservation_baggages"}
    <<: *change
    require:
      - *own
      - {that: args.total_baggages >= facts.booking.total_baggages, message: Bags can be added but not removed.}

  change_passengers:
    match: {method: POST, url: "https://air.example/tools/update_reservation_passengers"}
    <<: *change
    require:
      - *own
      - {that: size(args.passengers) == size(facts.booking.passengers), message: The number of passengers cannot change.}

  book:
    match: {method: POST, url: "https://air.example/tools/book_reservation"}
    <<: &write {roles: [bench], approval: none, retry: none}
    require:
      - &for_the_user {that: args.user_id == user.id, message: That is another customer's account.}
      - {that: size(args.passengers) <= 5, message: A reservation has at most five passengers.}
      - that: >-
          size(args.payment_methods.filter(p, p.payment_id.startsWith("certificate"))) <= 1
          && size(args.payment_methods.filter(p, p.payment_id.startsWith("credit_card"))) <= 1
          && size(args.payment_methods.filter(p, p.payment_id.startsWith("gift_card"))) <= 3
        message: A reservation takes at most one certificate, one credit card and three gift cards.

  certificate:
    match: {method: POST, url: "https://air.example/tools/send_certificate"}
    <<: *write
    require:
      - *for_the_user
      - {that: args.amount <= 500, message: A certificate is at most $100 for each of five passengers.}
