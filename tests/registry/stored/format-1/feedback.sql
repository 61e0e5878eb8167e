BEGIN TRANSACTION;
CREATE TABLE adclick_predictions (
	id TEXT NOT NULL, 
	predicted_at DOUBLE NOT NULL, 
	version TEXT NOT NULL, 
	contract TEXT NOT NULL, 
	features TEXT NOT NULL, 
	probability DOUBLE NOT NULL, 
	threshold DOUBLE NOT NULL, 
	clicked BOOLEAN, 
	PRIMARY KEY (id)
);
INSERT INTO "adclick_predictions" VALUES('01a2cb41b6b909aa4e773064ff0d90daf61ca544d9c8',1700000000.0,'v1','b91249fd17486747','{"age":61.0,"visits":1.0,"device":"phone"}',8.77029208770156554209e-01,0.5,1);
INSERT INTO "adclick_predictions" VALUES('01a2cb41b6b91750e32c394ed016faba3eeb22b78eb5',1700000000.0,'v1','b91249fd17486747','{"age":null,"visits":2.0,"device":"3"}',5.01284142685001654626e-01,0.5,0);
INSERT INTO "adclick_predictions" VALUES('01a2cb41b6b994ef6b51b2993a8150aff7c559afabd6',1700000000.0,'v1','b91249fd17486747','{"age":25.0,"visits":3.0,"device":null}',1.50998207942715401141e-01,0.5,NULL);
INSERT INTO "adclick_predictions" VALUES('01a2cb41b6b912c905553ba9b8412edb183b14f790b8',1700000000.0,'v1','b91249fd17486747','{"age":44.0,"visits":40.0,"device":"watch"}',5.34173955834549185617e-01,0.5,NULL);
CREATE TABLE adclick_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT adclick_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "adclick_schema_version" VALUES('0001');
CREATE INDEX adclick_live ON adclick_predictions (version, predicted_at, clicked, probability);
COMMIT;
